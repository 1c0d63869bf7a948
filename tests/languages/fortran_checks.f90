! What the Fortran scenarios share: a check that ends the program, and a way to show pytest what a
! call gave in ierr and errmsg.
module checks
  use, intrinsic :: iso_fortran_env, only: error_unit
  implicit none
  private
  public :: expect, show, argument, counting

contains

  subroutine expect(holds, what)
    logical, intent(in) :: holds
    character(len=*), intent(in) :: what
    if (holds) return
    write (error_unit, '(2a)') 'does not hold: ', what
    error stop 3
  end subroutine expect

  ! Prints "label|status|sentence", and clears the sentence.
  subroutine show(label, status, sentence)
    character(len=*), intent(in) :: label
    integer, intent(in) :: status
    character(len=*), intent(inout) :: sentence
    print '(2a, i0, 2a)', label, '|', status, '|', trim(sentence)
    sentence = ''
  end subroutine show

  ! Blank if there is none.
  function argument(position)
    integer, intent(in) :: position
    character(len=256) :: argument
    call get_command_argument(position, argument)
  end function argument

  ! 0, 1, 2, ...
  pure function counting(n)
    integer, intent(in) :: n
    integer :: counting(n), i
    counting = [(i, i=0, n - 1)]
  end function counting

end module checks
